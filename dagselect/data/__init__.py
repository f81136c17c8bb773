"""Reading of frames and files into typed, complete-case datasets."""
