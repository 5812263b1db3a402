import os

reader, writer = os.pipe()
if os.fork() == 0:
    os._exit(0)
os.read(reader, 1)
