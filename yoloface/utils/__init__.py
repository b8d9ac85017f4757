"""Device selection and concurrency utilities."""
