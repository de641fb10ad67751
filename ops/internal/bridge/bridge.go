// Package bridge lets package collective reach parts of ops that are not for users.
package bridge

// Ops is set by package ops. Its methods are listed in package collective, since their types are those of ops.
var Ops any
