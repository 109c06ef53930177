"""What the tests share: loopback servers, and readers of each tracker."""
