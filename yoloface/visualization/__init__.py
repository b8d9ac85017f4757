"""Rendering of annotations, image grids and plots. Only `batches` imports torch."""
