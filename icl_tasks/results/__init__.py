"""Results: their type, their files, and which of them are of one model or may be compared."""
