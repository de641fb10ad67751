package lower

import (
	"go/ast"
	"go/types"
	"slices"
)

// A substitution puts type arguments in place of one function's type parameters.
type substitution struct {
	program *Program
	args    []types.Type
	byParam map[*types.TypeParam]types.Type
	syntax  ast.Node // the function, whose local types are new in each instance; may be nil
	done    map[types.Type]types.Type
	locals  []localType
}

type localType struct {
	origin *types.Named
	args   []types.Type
	copy   *types.Named
}

func newSubstitution(p *Program, sig *types.Signature, args []types.Type, syntax ast.Node) *substitution {
	if len(args) == 0 {
		return nil
	}
	s := &substitution{program: p, args: args, syntax: syntax, byParam: map[*types.TypeParam]types.Type{}, done: map[types.Type]types.Type{}}
	params := sig.TypeParams()
	if params.Len() == 0 {
		params = sig.RecvTypeParams()
	}
	for i, arg := range args {
		s.byParam[params.At(i)] = arg
	}
	return s
}

// apply returns t with the type arguments in place. Signatures lose their receivers.
func (s *substitution) apply(t types.Type) types.Type {
	if s == nil || t == nil {
		return t
	}
	result, ok := s.done[t]
	if !ok {
		result = s.rebuild(t)
		s.done[t] = result
	}
	return result
}

func (s *substitution) rebuild(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.TypeParam:
		if arg, ok := s.byParam[t]; ok {
			return arg
		}
	case *types.Pointer:
		return types.NewPointer(s.apply(t.Elem()))
	case *types.Slice:
		return types.NewSlice(s.apply(t.Elem()))
	case *types.Array:
		return types.NewArray(s.apply(t.Elem()), t.Len())
	case *types.Chan:
		return types.NewChan(t.Dir(), s.apply(t.Elem()))
	case *types.Map:
		return types.NewMap(s.apply(t.Key()), s.apply(t.Elem()))
	case *types.Tuple:
		return s.tuple(t)
	case *types.Signature:
		return types.NewSignatureType(nil, nil, nil, s.tuple(t.Params()), s.tuple(t.Results()), t.Variadic())
	case *types.Struct:
		fields, tags := make([]*types.Var, t.NumFields()), make([]string, t.NumFields())
		for i := range fields {
			f := t.Field(i)
			fields[i], tags[i] = types.NewField(f.Pos(), f.Pkg(), f.Name(), s.apply(f.Type()), f.Embedded()), t.Tag(i)
		}
		return types.NewStruct(fields, tags)
	case *types.Interface:
		var methods []*types.Func
		for m := range t.Methods() {
			methods = append(methods, types.NewFunc(m.Pos(), m.Pkg(), m.Name(), s.rebuild(m.Type()).(*types.Signature)))
		}
		return types.NewInterfaceType(methods, nil).Complete()
	case *types.Named:
		return s.named(t)
	}
	return t
}

func (s *substitution) tuple(t *types.Tuple) *types.Tuple {
	vars := make([]*types.Var, t.Len())
	for i := range vars {
		vars[i] = types.NewParam(t.At(i).Pos(), t.At(i).Pkg(), t.At(i).Name(), s.apply(t.At(i).Type()))
	}
	return types.NewTuple(vars...)
}

func (s *substitution) list(list *types.TypeList) []types.Type {
	args := make([]types.Type, list.Len())
	for i := range args {
		args[i] = s.apply(list.At(i))
	}
	return args
}

func (s *substitution) named(t *types.Named) types.Type {
	args := s.list(t.TypeArgs())
	if obj := t.Obj(); s.syntax != nil && !s.program.Compiled(obj) && s.syntax.Pos() <= obj.Pos() && obj.Pos() < s.syntax.End() {
		return s.local(t, args)
	}
	if len(args) == 0 {
		return t
	}
	instance, _ := types.Instantiate(s.program.Context, t.Origin(), args, false) // fails only when validating
	return instance
}

// local returns this instance's own copy of a type that the function declares.
func (s *substitution) local(t *types.Named, args []types.Type) types.Type {
	for _, known := range s.locals {
		if known.origin == t.Origin() && slices.EqualFunc(known.args, args, types.Identical) {
			return known.copy
		}
	}
	name := t.Obj().Name() + s.program.argumentNames(slices.Concat(s.args, args))
	copied := types.NewNamed(types.NewTypeName(t.Obj().Pos(), t.Obj().Pkg(), name, nil), nil, nil)
	s.locals = append(s.locals, localType{t.Origin(), args, copied})
	copied.SetUnderlying(s.apply(t.Underlying()))
	return copied
}
