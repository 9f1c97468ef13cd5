"""Files to datasets: chats, DSTC7, glossaries and replies."""
