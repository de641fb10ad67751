// Package ir is the form that functions are lowered to: a flat list of typed
// instructions over registers, with the statements that they came from and the
// variables in scope at each.
//
// Every value has a shape (see package rtype) for its type, so no declared type,
// method, interface, closure or generic is left. This is the body of
// "for _, x := range xs { sum += f(x) }":
//
//	L1: Branch to L2 unless r3 < r2
//	    Load r4 = r1[r3]
//	    Statement
//	    Call r5 = f(r4)
//	    Binary r0 = r0 + r5
//	    Binary r3 = r3 + 1
//	    Safepoint
//	    Jump to L1
//
// Package printer writes a function out for yaegi, and package closures compiles it.
package ir

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"
)

// A Function is lowered code. A call sets Env, ResultBoxes and Params. Other registers start with anything in them.
type Function struct {
	Env    []*Value // what a closure has captured
	Params []*Value
	// A function that defers calls has no Results, since those calls may change them after
	// its own code has ended. Its ResultBoxes point to where they are kept instead.
	Results, ResultBoxes []*Value
	Defers               bool
	Registers            []*Value // all of those above, and the rest

	Body      []Instruction
	Sites     []Site      // the first stands for no place
	Variables []*Variable // all that have names
}

// Loops reports whether the function can run an instruction twice.
func (f *Function) Loops() bool {
	return slices.ContainsFunc(f.Body, func(in Instruction) bool {
		_, ok := in.(*Safepoint)
		return ok
	})
}

// A Value is an operand: a register, a constant, or a view of a part of either that has no pointers.
type Value struct {
	Shape    reflect.Type
	Index    int           // of a register, in Function.Registers
	Constant reflect.Value // valid for a constant
	Zero     bool          // it is a constant all of whose bytes are zero
	// A view reads, when it is used, the field of Whole that Path leads to. With no path it reads the length of a slice or string.
	Whole *Value
	Path  []Part
}

// IsConstant reports whether v is a constant.
func (v *Value) IsConstant() bool { return v.Constant.IsValid() }

// Shapes returns the shapes of values.
func Shapes(values []*Value) (shapes []reflect.Type) {
	for _, v := range values {
		shapes = append(shapes, v.Shape)
	}
	return shapes
}

// A Site is a place in the source where a function can be while it calls, panics or is stopped.
type Site struct {
	Pos   token.Pos
	Scope *Variable // the latest of the variables in scope there, or nil
}

// A SiteIndex is an index of Function.Sites. In an instruction, 0 says that it cannot fail.
type SiteIndex int

// A Variable is a local variable of the source.
type Variable struct {
	Object   *types.Var
	Type     types.Type // with any type arguments in place
	Register *Value
	Boxed    bool      // the register points to the variable, which closures or pointers share
	Captured bool      // it belongs to an enclosing function, and is in scope throughout
	Outer    *Variable // the one declared before it that is still in scope, or nil
}

// InScope returns the variables in scope at a site, earliest first.
func (f *Function) InScope(site SiteIndex) (variables []*Variable) {
	for v := f.Sites[site].Scope; v != nil; v = v.Outer {
		variables = append(variables, v)
	}
	for _, v := range slices.Backward(f.Variables) {
		if v.Captured {
			variables = append(variables, v)
		}
	}
	slices.Reverse(variables)
	return variables
}
