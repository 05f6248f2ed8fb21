"""Training, export and evaluation of the liver and tumour segmenter."""
