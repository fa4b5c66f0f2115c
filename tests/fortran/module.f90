! use mpi: keywords, arrays of handles, C pointers and generalised requests.
module callbacks
  use mpi
  implicit none
contains
  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    state = 0
    ierror = MPI_SUCCESS
  end subroutine
end module

program with_module
  use, intrinsic :: iso_c_binding
  use callbacks
  implicit none
  integer :: ierror, rank, nranks, i, bytes, request, status(MPI_STATUS_SIZE), ring
  integer, allocatable :: sent(:), received(:), ones(:), offsets(:), types(:)
  integer(MPI_ADDRESS_KIND), volatile :: state
  integer, pointer :: memory(:)
  type(c_ptr) :: base
  logical :: weighted

  call MPI_Init(ierror)
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, ierror=ierror, rank=rank)
  call MPI_Comm_size(MPI_COMM_WORLD, nranks, ierror)

  sent = [(rank * 10 + i, i = 0, nranks - 1)]
  received = sent
  ones = [(1, i = 1, nranks)]
  offsets = [(4 * i, i = 0, nranks - 1)]
  types = ones * MPI_INTEGER
  call MPI_Alltoallw(sent, ones, offsets, types, received, ones, offsets, types, MPI_COMM_WORLD, ierror)
  if (any(received /= [(i * 10 + rank, i = 0, nranks - 1)])) error stop 'alltoallw'

  call MPI_Alltoallw(MPI_IN_PLACE, ones, offsets, types, received, ones, offsets, types, MPI_COMM_WORLD, ierror)
  if (any(received /= sent)) error stop 'alltoallw in place'

  call MPI_Sizeof([1d0, 2d0], bytes, ierror)
  if (bytes /= 8) error stop 'sizeof'

  call MPI_Alloc_mem(40_MPI_ADDRESS_KIND, MPI_INFO_NULL, base, ierror)
  call c_f_pointer(base, memory, [10])
  memory = 1
  call MPI_Free_mem(memory, ierror)

  state = 9
  call MPI_Grequest_start(query, release, release, state, request, ierror)
  call MPI_Grequest_complete(request, ierror)
  call MPI_Wait(request, status, ierror)
  if (status(MPI_TAG) /= 9 .or. state /= 0) error stop 'generalised request'

  call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], &
      MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring, ierror)
  call MPI_Dist_graph_neighbors_count(ring, i, bytes, weighted, ierror)
  if (weighted) error stop 'unweighted'

  call MPI_Finalize(ierror)
  print '(a,i0,a,i0,a)', 'rank ', rank, ' of ', nranks, ' passed'
end program
