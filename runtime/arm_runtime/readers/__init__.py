"""Files as people save them, to conversations, replies and glossaries."""
