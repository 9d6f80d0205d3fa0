"""Contact sheets: the images that a step makes, in order, and their thumbnails."""
