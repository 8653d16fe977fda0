"""The rules, as pure functions of the stored records and the time. The entry points are the modules at this level."""
