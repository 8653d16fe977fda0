"""The listeners, and the path of a request: read, identify, admit, forward, meter, settle, report."""
