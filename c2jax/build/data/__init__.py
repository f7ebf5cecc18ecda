"""Getting data into nets: readers, writers and datasets of `schema` records, pipelines of them, and loader threads."""
