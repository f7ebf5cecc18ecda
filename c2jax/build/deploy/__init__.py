"""From a trained model to what is shipped: its predict net, a predictor file, or a pair of nets for mobile."""
