package batch

// A list links nodes that its values hold themselves, where container/list would allocate
// for each. The zero value is empty.
type list[T any] struct {
	head, tail *node[T]
	length     int
}

// A node is a value's place in one list.
type node[T any] struct {
	value      *T // nil while the node is in no list
	prev, next *node[T]
}

func (n *node[T]) listed() bool { return n.value != nil }

// first and last return nil if the list is empty.
func (l *list[T]) first() *T { return l.head.valueOrNil() }
func (l *list[T]) last() *T  { return l.tail.valueOrNil() }

func (n *node[T]) valueOrNil() *T {
	if n == nil {
		return nil
	}
	return n.value
}

// append does nothing if the node is already in the list.
func (l *list[T]) append(n *node[T], value *T) {
	if n.listed() {
		return
	}
	*n = node[T]{value: value, prev: l.tail}
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
	l.length++
}

// remove does nothing if the node is not in the list.
func (l *list[T]) remove(n *node[T]) {
	if !n.listed() {
		return
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = node[T]{}
	l.length--
}
