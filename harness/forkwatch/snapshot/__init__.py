"""Pure queries on a snapshot, which reading and diagnosis share."""
