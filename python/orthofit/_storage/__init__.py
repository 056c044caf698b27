"""The stored form, which ``docs/storage.md`` describes, and its migrations."""
