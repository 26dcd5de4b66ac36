"""The morton-hive format, as zagg writes it and moczarr reads it."""
