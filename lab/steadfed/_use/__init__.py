"""Using a trained model: predict, personalize and export."""
