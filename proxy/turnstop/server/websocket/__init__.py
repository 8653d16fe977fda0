"""Responses over WebSocket. Each `response.create` is a turn."""
