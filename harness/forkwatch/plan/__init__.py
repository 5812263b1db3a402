"""Matrix files and options become cells and comparisons."""
