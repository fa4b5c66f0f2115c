! Arrays of strings, and large counts.
program spawn
  use mpi_f08
  implicit none
  character(500) :: commands(2)
  character(8) :: arguments(2, 3), first
  integer :: rank, nranks, seen(2)
  type(MPI_Comm) :: other

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, nranks)
  call MPI_Comm_get_parent(other)
  if (other /= MPI_COMM_NULL) then
    call get_command_argument(1, first)
    seen = [command_argument_count(), len_trim(first)]
    call MPI_Send(seen, 2_MPI_COUNT_KIND, MPI_INTEGER, 0, 0, other)
  else
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    arguments(1, :) = [character(8) :: ' a b', 'c', '']
    arguments(2, :) = [character(8) :: 'd', '', '']
    call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
        0, MPI_COMM_WORLD, other, MPI_ERRCODES_IGNORE)
    if (rank == 0) then
      call MPI_Recv(seen, 2, MPI_INTEGER, 0, 0, other, MPI_STATUS_IGNORE)
      if (any(seen /= [2, 3])) error stop 'first child'
      call MPI_Recv(seen, 2, MPI_INTEGER, 1, 0, other, MPI_STATUS_IGNORE)
      if (any(seen /= [1, 1])) error stop 'second child'
    end if
    print '(a,i0,a,i0,a)', 'rank ', rank, ' of ', nranks, ' passed'
  end if
  call MPI_Comm_disconnect(other)
  call MPI_Finalize()
end program
