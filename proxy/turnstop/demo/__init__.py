"""Scripted agents and the scripted provider that answers them. Only the proxy between them is real."""
