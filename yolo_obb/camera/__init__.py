"""Where the camera looks: registration of each frame to the first, and the map from pixels to the ground."""
