package driver

// A Variable is a kernel's use of one of its module's variables.
type Variable struct {
	// Name is the variable's symbol. Where the code does not show which variables the kernel
	// uses, one name stands for them all, and is empty if no symbol is known.
	Name string
	// Written says that this kernel may write the variable, and Changes that some kernel may.
	Written, Changes bool
}

// A VariableUser is a Function that may use its module's variables.
type VariableUser interface {
	Variables() []Variable
}
