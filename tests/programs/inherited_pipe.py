import subprocess

subprocess.run(["sh", "-c", "sleep 600 &"], stdout=subprocess.PIPE)
