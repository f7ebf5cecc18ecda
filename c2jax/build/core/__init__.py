"""What `Net` is made of: OperatorDefs and their arguments, its inputs and outputs, and renaming its blobs."""
