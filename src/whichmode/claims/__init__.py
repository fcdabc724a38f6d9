"""`verify`: claims in Markdown, run and compared with what is observed."""
