"""Rules that detect an agent which repeats itself."""
