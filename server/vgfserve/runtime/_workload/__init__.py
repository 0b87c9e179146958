"""What a model is. Nothing here touches a device."""
