"""report.html, which shows a trained model at work."""
