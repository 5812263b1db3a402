"""asv's axis is commits and ours is releases, so asv gets generated views of the store."""
