"""A memory of examples: which reply was sent in conversations like this one."""
