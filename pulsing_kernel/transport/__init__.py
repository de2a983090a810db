"""Moving values between trusted processes: channels, codecs and calls in flight."""
