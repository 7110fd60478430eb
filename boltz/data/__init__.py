"""A table with a schema, its readers and its writers. Nothing here imports JAX.

    bytes → text → pandas frames → cells → schema → arrays
    arrays → schema → cells → file

`load` is the way in, and `readers` picks the format. Libraries do the plumbing: charset-normalizer,
`csv.Sniffer` and pandas for text, and NumPy, SciPy, h5py, scikit-learn, Biopython and Pillow for
the rest. A source becomes `Cells`: one matrix, on disk if it is large, of numbers or of indices
into its distinct texts. `matching` chooses its columns, and `encoding` reads them through a
`Schema`. A first table has none, so `columns` judges its words and IDs, and `census` its units. The
result is a `Table`, which knows the place of each cell. `dataset` splits tables, and `restoring`
and `writers` go the other way.
"""
