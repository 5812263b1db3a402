"""Recognises what is private in a text, and takes it out of records and digests."""
