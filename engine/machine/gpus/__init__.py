"""GPU names, memory and load, through the vendors' own libraries and tools."""
