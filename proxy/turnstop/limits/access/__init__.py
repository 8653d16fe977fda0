"""Who may use the proxy: issued keys, withdrawn tokens, and the owners of what providers store."""
