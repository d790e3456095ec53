"""The user's own HTML, Markdown and Word articles, in and out."""
