import os
import tempfile

path = os.path.join(tempfile.gettempdir(), "batches")
os.mkfifo(path)
os.open(path, os.O_RDONLY)
