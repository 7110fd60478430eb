"""The bundled configs. `boltz train --help` lists the first line of each."""
