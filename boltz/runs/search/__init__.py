"""The family `auto`: short trials choose the model that a run then trains."""
