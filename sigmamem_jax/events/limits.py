"""How large an input may be. Each limit is well above real use, and checked before the cost."""

LINE_CHARACTERS = 64_000_000  # also of a cell, and of an item in a JSON array
DOCUMENT_CHARACTERS = 256_000_000  # of a JSON object that spans lines
NESTING = 100
PEERS = 1_000_000
COLUMNS = 200_000
CELLS = 2_000_000_000  # of a Parquet file
FILES = 100_000  # in a folder
BYTES = 32 << 30  # of one file, decompressed
EXPANSION, FREE_BYTES = 500, 128 << 20  # past so many bytes, data may be so many times its size
