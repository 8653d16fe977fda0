"""The stored records, and typed access to them."""
