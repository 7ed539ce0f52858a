"""What the whole runner stands on."""
