"""The chat operation: messages, events, requests and replies, and the check of an answer."""
