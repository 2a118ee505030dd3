"""Steps on images, and on the masks and boxes that follow them."""
