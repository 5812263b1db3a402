"""Runs a command once, as it is, and explains it if it hangs."""
