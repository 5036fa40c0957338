"""`--upload`: nodes without a shared file system meet in an object store, and save traces there."""
