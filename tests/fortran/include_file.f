c     mpif.h in fixed form: special constants, strings and callbacks.
      program include_file
      implicit none
      include 'mpif.h'
      integer ierr, rank, nranks, total, op, key, copy, n, info, which
      integer requests(2), status(MPI_STATUS_SIZE), old, datatype
      integer(MPI_ADDRESS_KIND) wide, places(1)
      logical flag
      character*20 text
      external multiply

      call MPI_Init(ierr)
      call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
      call MPI_Comm_size(MPI_COMM_WORLD, nranks, ierr)
      call check(MPI_Wtime() .gt. 0, 'clock')

      total = 2
      call MPI_Op_create(multiply, .true., op, ierr)
      call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op,
     &     MPI_COMM_WORLD, ierr)
      call check(total .eq. 2**nranks, 'operator in place')

      total = rank
      call MPI_Get_address(total, places(1), ierr)
      call MPI_Type_create_hindexed(1, (/1/), places, MPI_INTEGER,
     &     datatype, ierr)
      call MPI_Type_commit(datatype, ierr)
      call MPI_Bcast(MPI_BOTTOM, 1, datatype, 0, MPI_COMM_WORLD, ierr)
      call MPI_F_sync_reg(total)
      call check(total .eq. 0, 'bottom')

      requests(1) = MPI_REQUEST_NULL
      call MPI_Irecv(total, 1, MPI_INTEGER, MPI_ANY_SOURCE, 5,
     &     MPI_COMM_SELF, requests(2), ierr)
      call MPI_Send(rank, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, ierr)
      call MPI_Waitany(2, requests, which, status, ierr)
      call check(which .eq. 2 .and. status(MPI_TAG) .eq. 5, 'waitany')
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
      call MPI_Waitany(2, requests, which, MPI_STATUS_IGNORE, ierr)
      call check(which .eq. MPI_UNDEFINED, 'no active request')
      call check(MPI_STATUS_IGNORE(MPI_TAG) .eq. 0, 'ignored status')

      call MPI_Info_create(info, ierr)
      call MPI_Info_set(info, '  key ', ' a value  ', ierr)
      text = 'untouched'
      call MPI_Info_get(info, 'other', 20, text, flag, ierr)
      call check(.not. flag .and. text .eq. 'untouched', 'no key')
      call MPI_Info_get(info, 'key', 20, text, flag, ierr)
      call check(flag .and. text .eq. 'a value', 'info')
      call MPI_Comm_get_name(MPI_COMM_WORLD, text, n, ierr)
      call check(text .eq. 'MPI_COMM_WORLD' .and. n .eq. 14, 'name')

      call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0,
     &     ierr)
      call MPI_Attr_put(MPI_COMM_WORLD, key, -7, ierr)
      call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierr)
      call MPI_Comm_get_attr(copy, key, wide, flag, ierr)
      call check(flag .and. wide .eq. -7, 'old attribute')
      call MPI_Attr_get(MPI_COMM_WORLD, MPI_IO, old, flag, ierr)
      call check(flag .and. old .eq. MPI_ANY_SOURCE, 'predefined')

      call MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN, ierr)
      call MPI_Send(rank, 1, MPI_INTEGER, nranks, 0, copy, ierr)
      call check(ierr .eq. MPI_ERR_RANK, 'error code')
      call MPI_Comm_free(copy, ierr)
      call check(copy .eq. MPI_COMM_NULL, 'freed handle')

      call MPI_Finalize(ierr)
      print '(a,i0,a,i0,a)', 'rank ', rank, ' of ', nranks, ' passed'
      end

      subroutine multiply(left, right, n, datatype)
      include 'mpif.h'
      integer n, left(n), right(n), datatype
      call check(datatype .eq. MPI_INTEGER, 'datatype in a callback')
      right = left * right
      end

      subroutine check(holds, what)
      logical holds
      character*(*) what
      if (.not. holds) error stop what
      end
