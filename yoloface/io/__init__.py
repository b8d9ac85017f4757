"""Reading and writing of images, video and other files."""
