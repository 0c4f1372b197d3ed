"""From the records of a capture to packets, and on to payloads or flows."""
