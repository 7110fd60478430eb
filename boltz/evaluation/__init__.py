"""Measures of a model or of its samples: averages, sample quality, the audit and intervals."""
